//! Tests of `metafront-load` against a fake metastore and against real ones.

mod check;
mod cli;
mod driver;
mod fixture;
mod formats;
mod real_metastore;
mod recording;
mod secured;
