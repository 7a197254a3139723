"""Ready-made workflows. `toolweave demo NAME` runs one."""
