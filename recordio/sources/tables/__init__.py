"""Tables of paths as a source: MXNet's and Caffe's lists, CSV and JSON Lines."""
