"""The pictures of `graphter show`."""
