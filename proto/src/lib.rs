//! Part of schedd.
