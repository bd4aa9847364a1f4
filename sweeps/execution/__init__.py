"""Running a sweep on Ray: the session, placement, Tune, Train and failures. Only this package imports Ray."""
