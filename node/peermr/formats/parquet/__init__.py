"""The parquet format. Only format.py may be imported without pyarrow."""
