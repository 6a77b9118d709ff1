"""Running a service's steps on the workers of a Dask cluster. Dask is imported only when one is used."""
