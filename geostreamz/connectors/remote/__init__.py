"""Files on web servers and in S3 buckets, through fsspec."""
