"""Jobs on Ray: the cluster, the workers and the evaluation actors."""
