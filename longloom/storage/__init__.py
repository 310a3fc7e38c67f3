"""Paths on a disk or in object storage, the node cache, leases, stored formats and the hub."""
