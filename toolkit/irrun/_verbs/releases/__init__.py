"""`find_release`: the release of a package in which a failure came or went."""
