"""Growing a tree: `growth` drives one of two exact searches, `columns` or `table`."""
