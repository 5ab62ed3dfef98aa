"""What this machine is: its cores, its limits and its profile."""
