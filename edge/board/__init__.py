"""What this machine is: its cores, GPUs, sensors and limits."""
