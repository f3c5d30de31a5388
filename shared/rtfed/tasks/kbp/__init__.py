"""Knowledge-based planning: each organ's DVH from the anatomy."""
