"""Features that hang on the seams of the core, which imports none of them."""
