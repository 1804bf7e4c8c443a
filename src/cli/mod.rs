//! The command line.

mod admin_client;
mod doctor;
mod error;
mod options;
mod report;
mod runtime;
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::admin_client::AdminClient;
use self::error::CliError;
use self::options::{ServeOptions, UpstreamOptions};
use self::report::print_line;
use crate::app::load_security;
use crate::config::{Address, ConfigError, Mode, TablePath, parse_object_name};

/// A caching Thrift proxy for the Hive Metastore.
#[derive(Debug, Parser)]
#[command(
    version,
    after_help = "Examples:
  metafront doctor --upstream thrift://hms1:9083
  metafront serve --upstream thrift://hms1:9083,thrift://hms2:9083
  metafront status

The exit status is 2 for an invalid flag or setting, and 1 for any other failure."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the proxy
    #[command(after_help = "Examples:
  metafront serve --upstream hms1,hms2 --listen 0.0.0.0:9083 --cache-size 4GiB
  metafront serve --hive-site /etc/hive/conf/hive-site.xml --mode shadow
  metafront serve --config /etc/metafront/metafront.toml")]
    Serve(ServeOptions),
    /// Probe the metastores, report how their configuration affects caching, and recommend changes
    #[command(after_help = "Examples:
  metafront doctor --upstream hms1,hms2
  kinit && metafront doctor --hive-site /etc/hive/conf/hive-site.xml")]
    Doctor {
        #[command(flatten)]
        upstream: UpstreamOptions,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Validate the configuration that `serve` would use, and exit
    #[command(
        after_help = "Example:\n  metafront check-config --config /etc/metafront/metafront.toml"
    )]
    CheckConfig(ServeOptions),
    /// Show the status of a running proxy
    #[command(after_help = "Example:\n  metafront status --json | jq .hottest_tables")]
    Status {
        /// Print JSON, with more rows and the last hour's samples
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        admin: AdminClient,
    },
    /// Invalidate a table, a database or the entire cache of a running proxy
    #[command(
        after_help = "Examples:\n  metafront purge sales.events\n  metafront purge sales\n  metafront purge"
    )]
    Purge {
        #[arg(value_name = "DB[.TABLE]", value_parser = |text: &str| parse_object_name(text).map(|_| text.to_owned()))]
        name: Option<String>,
        #[command(flatten)]
        admin: AdminClient,
    },
    /// Load a table's partitions into a running proxy
    #[command(after_help = "Example:\n  metafront warm sales.events")]
    Warm {
        #[arg(value_name = "DB.TABLE")]
        table: TablePath,
        #[command(flatten)]
        admin: AdminClient,
    },
    /// Stop sending calls to a member, and wait for its in-flight calls to finish
    #[command(after_help = "Example:\n  metafront drain thrift://hms1:9083")]
    Drain {
        #[arg(value_name = "URI")]
        member: Address,
        #[command(flatten)]
        admin: AdminClient,
    },
    /// Resume sending calls to a drained member
    #[command(after_help = "Example:\n  metafront resume thrift://hms1:9083")]
    Resume {
        #[arg(value_name = "URI")]
        member: Address,
        #[command(flatten)]
        admin: AdminClient,
    },
    /// Set the cache mode of a running proxy, without closing connections
    #[command(after_help = "Example:\n  metafront mode off")]
    Mode {
        #[arg(ignore_case = true)]
        mode: Mode,
        #[command(flatten)]
        admin: AdminClient,
    },
    /// Print a shell completion script
    #[command(after_help = "Example:\n  source <(metafront completions bash)")]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Serve(options) => serve::run(&options),
        Command::Doctor { upstream, json } => doctor::run(upstream, json),
        Command::CheckConfig(options) => check_config(options),
        Command::Status { json, admin } => admin.print_status(json),
        Command::Purge { name, admin } => admin.purge_cache(name),
        Command::Warm { table, admin } => admin.warm_table(&table.0),
        Command::Drain { member, admin } => admin.set_drained(&member, true),
        Command::Resume { member, admin } => admin.set_drained(&member, false),
        Command::Mode { mode, admin } => admin.set_mode(mode),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "metafront", &mut script);
            print_line(String::from_utf8_lossy(&script));
            Ok(())
        }
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    eprintln!("metafront: {error}");
    error.to_exit_code()
}

fn check_config(options: ServeOptions) -> Result<(), CliError> {
    let config = options.into_config()?;
    load_security(&config)?;
    // The audit log is not created here, because the user who runs `serve` must own it.
    if let Some(directory) = config.log.audit.map(|file| file.with_file_name("."))
        && !directory.is_dir()
    {
        return Err(ConfigError::InvalidSetting(
            "log.audit",
            format!("{} is not a directory", directory.display()),
        )
        .into());
    }
    print_line("the configuration is valid");
    Ok(())
}
