"""The heads that measure and use an encoder, a file for each, and the two ways of fitting one."""
