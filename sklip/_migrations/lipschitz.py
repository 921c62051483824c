"""Old formats of lipschitz."""
