"""Snapshots in an S3 bucket, by way of botocore."""
