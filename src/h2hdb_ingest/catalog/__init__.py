"""Everything that talks to the h2hdb core."""
