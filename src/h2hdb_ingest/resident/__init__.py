"""Running passes: a single leased turn, and the service that takes one whenever there is work."""
