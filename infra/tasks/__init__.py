"""Work on the event loop: in the background, in slices, or shared between callers."""
