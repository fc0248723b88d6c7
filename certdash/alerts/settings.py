"""Mail settings, which certdash.settings takes in."""
