//! Flags that several commands share.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use clap::{Args, ValueEnum};
use metafront::config::parse_duration;
use metafront::thrift::Encoding;

use crate::{Error, Security, Target};

#[derive(Debug, Args)]
#[command(next_help_heading = "Targets")]
pub struct Targets {
    /// A metastore or proxy. Separate the members of one pool with commas. Can be repeated
    #[arg(long, required = true, value_name = "[NAME=]URIS")]
    target: Vec<Target>,
    /// TOML file with TLS settings and credentials, for the named target or else for all other
    /// targets
    #[arg(long, value_name = "[NAME=]FILE")]
    security: Vec<String>,
    /// Thrift encoding of the targets [default: detected]
    #[arg(long)]
    encoding: Option<EncodingName>,
    /// User name that each connection sends in set_ugi
    #[arg(long)]
    user: Option<String>,
    /// Timeout for one reply [default: 2m; 1h for seed and record]
    #[arg(long, value_name = "TIME", value_parser = parse_nonzero_duration)]
    timeout: Option<Duration>,
}

/// The variants are in the order of `Encoding::ALL`.
#[derive(Clone, Copy, Debug, ValueEnum)]
enum EncodingName {
    Binary,
    FramedBinary,
    Compact,
    FramedCompact,
}

impl Targets {
    pub fn resolve_all(&self) -> Result<Vec<Target>, Error> {
        let (mut resolved, security_by_target) =
            (Vec::<Target>::new(), self.read_security_files()?);
        for target in &self.target {
            let is_duplicate = resolved.iter().any(|earlier| earlier.name == target.name);
            let security =
                security_by_target.get(&Some(&*target.name)).or(security_by_target.get(&None));
            resolved.push(Target {
                name: if is_duplicate {
                    format!("{} ({})", target.name, resolved.len() + 1)
                } else {
                    target.name.clone()
                },
                addresses: target.addresses.clone(),
                encoding: self.encoding.map(|name| Encoding::ALL[name as usize]),
                security: security.cloned().unwrap_or_default(),
                user: self.user.clone(),
                timeout: self.timeout.unwrap_or(target.timeout),
            });
        }
        Ok(resolved)
    }

    /// Returns the `--security` settings by target name. The key `None` applies to all other
    /// targets.
    fn read_security_files(&self) -> Result<BTreeMap<Option<&str>, Security>, Error> {
        let mut resolved = BTreeMap::new();
        for argument in &self.security {
            let (name, file) = argument
                .split_once('=')
                .map_or((None, &**argument), |(name, file)| (Some(name), file));
            let build_error =
                |reason: &str| Err(Error::Input(format!("--security {argument}: {reason}")));
            if let Some(name) =
                name.filter(|name| self.target.iter().all(|target| target.name != *name))
            {
                return build_error(&format!("no target is named {name:?}"));
            }
            if resolved.insert(name, Security::read(Path::new(file))?).is_some() {
                return build_error("given twice for the same targets");
            }
        }
        Ok(resolved)
    }

    /// Returns the only target. Its default timeout is longer, because a call such as
    /// `drop_database` can be slow.
    pub fn resolve_single(&self) -> Result<Target, Error> {
        let [target] = <[_; 1]>::try_from(self.resolve_all()?)
            .map_err(|_| Error::Input("this command accepts exactly one --target".into()))?;
        Ok(Target { timeout: self.timeout.unwrap_or(Duration::from_hours(1)), ..target })
    }
}

pub fn parse_nonzero_duration(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?)
        .filter(|time| !time.is_zero())
        .ok_or("the duration must be above zero".into())
}

#[derive(Debug, Args)]
pub struct Threads {
    /// Number of threads that generate the load
    #[arg(long = "threads", value_name = "N", default_value_t = get_default_thread_count(), value_parser = parse_threads)]
    pub count: usize,
}

fn parse_threads(text: &str) -> Result<usize, String> {
    text.parse()
        .ok()
        .filter(|count| (1..=256).contains(count))
        .ok_or("the thread count must be from 1 to 256".into())
}

/// Returns half the core count, and at most 8, since the target may run on the same machine.
pub fn get_default_thread_count() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 8))
}
