"""One module for each command. It is named after it, and calls it `command`."""
