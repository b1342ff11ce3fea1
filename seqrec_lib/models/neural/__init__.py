"""GRU4Rec: input × encoder × loss × sampler, with one gradient loop."""
