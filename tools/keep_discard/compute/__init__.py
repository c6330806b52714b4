"""Where gates and metrics run. jobs.py is the interface, and local.py is the plain back end.

The files for Dask, Kaggle and RunPod are imported only when they are used, and can be deleted.
"""
