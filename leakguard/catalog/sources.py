"""The meaning of the keyword arguments that readers of many libraries share."""

PATH_PARAMETERS = (
    "path", "file", "filename", "filepath", "filepath_or_buffer", "file_name", "fname", "io",
    "path_or_buf", "source", "urlpath", "directory", "root", "name", "data_id",
)  # fmt: skip
ROW_LIMIT_PARAMETERS = frozenset({"max_rows", "n_rows", "nrows"})
"""These keep the first rows."""
ROW_OFFSET_PARAMETERS = frozenset(
    {"skip_header", "skip_rows", "skip_rows_after_header", "skiprows"}
)
"""These discard the first rows."""
FORMAT_PARAMETERS = frozenset(
    """
    allow_pickle as_frame batch_size blocksize cache cache_dir chunksize class_mode color_mode
    columns comment compression converters data_home date_format date_parser dayfirst decimal
    delim_whitespace delimiter download dtype dtype_backend encoding encoding_errors engine
    error_bad_lines escapechar false_values float_precision has_header header image_size index_col
    infer_datetime_format infer_schema_length interpolation keep_default_na label_mode lines loader
    low_memory map_location memory_map mmap_mode mode na_filter na_values names null_values num_proc
    on_bad_lines orient parse_dates parser quotechar quoting random_state remove return_X_y schema
    schema_overrides seed sep separator shuffle skipinitialspace storage_options target_size
    target_transform thousands token transform true_values trust_remote_code try_parse_dates usecols
    verbose weights_only
    """.split()
)
"""These do not select rows. Any argument that is not described may select different rows."""
