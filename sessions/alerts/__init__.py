"""When alerts fire. The worker and the back-test both follow these rules."""
