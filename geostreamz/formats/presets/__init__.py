"""What devices and agencies send, as formats with fixed fields that are read through XML, JSON or CSV."""
