//! The gRPC protocol of schedd, generated from the commented files in `proto/`.

tonic::include_proto!("sched.v1");
