"""What the sites' patients are like: counts, histograms, DVH bands and Kaplan-Meier curves."""
