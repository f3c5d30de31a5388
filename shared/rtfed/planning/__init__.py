"""Planning objectives, a simple dose engine, and plans optimised with it. The last two are not for clinical use."""
