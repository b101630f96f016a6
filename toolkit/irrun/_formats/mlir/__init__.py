"""MLIR text in any dialect: `parser` makes a tree of it, `builder` a graph of the tree, and `writer` text again."""
