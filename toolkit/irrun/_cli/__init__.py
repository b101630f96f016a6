"""The command line. A verb is a module with `add_options(parser)` and `perform(options) -> Report`."""
