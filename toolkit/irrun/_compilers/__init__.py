"""A module or a folder for each compiler: its steps, switches, dumps and traps."""
