"""Many users' short-lived tokens on several workers. It counts tokens that were misused and grants that were lost."""
