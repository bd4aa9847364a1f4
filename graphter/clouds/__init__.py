"""One shape at a time: its file, and the cloud that a network is given. It needs no torch."""
