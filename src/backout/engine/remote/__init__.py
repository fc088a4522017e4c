"""Steps that agents send through Temporal, and what they may read of them."""
