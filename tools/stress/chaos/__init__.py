"""Many clients and devices ask a fleet of three, while workers, daemons and the broker are killed."""
