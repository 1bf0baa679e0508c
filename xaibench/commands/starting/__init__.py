"""`xaibench init`: a first spec from a look at the photos and the model."""
