"""Race hybridnet against other CPU runtimes on the same nets and weights: ``python -m bench``."""
