"""One module for each kind of output. A writer takes a `Table` and a stream."""
