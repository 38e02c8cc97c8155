"""One module for each kind of file. A reader takes a `File` and gives a `Source`."""
