//! `corelog user`: set, list and delete.

use std::io::IsTerminal;

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use serde_json::json;

use super::credentials::read_password;
use super::network::{Network, parse_text};
use super::output::joined;
use crate::io::system;
use crate::protocol::ErrorCode;
use crate::security::Mechanism;
use crate::security::scram::{Hash, SALT_BYTES};

/// The arguments of `corelog user`.
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(flatten)]
    network: Network,
}

#[derive(Subcommand)]
enum Action {
    /// Create a user or change its password, which is asked for or read from standard input
    Set {
        #[arg(value_parser = parse_text)]
        name: String,
    },
    /// List the users
    List,
    /// Delete a user and close its connections; its ACLs stay
    Delete {
        #[arg(value_parser = parse_text)]
        name: String,
    },
}

pub fn run(Arguments { action, json, network }: Arguments) -> Result<()> {
    network.run(|mut cluster, output| match action {
        Action::Set { name } => {
            let password = ask_for_password()?;
            let secrets = [system::secret()?, system::secret()?];
            let salts = Hash::ALL.into_iter().zip(secrets.iter().map(|it| &it[..SALT_BYTES]));
            cluster.users().set_password(&name, &password, &Vec::from_iter(salts))?;
            output.report(json, &json!({ "user": name }), &format!("Set the password of {name}."))
        }
        Action::List => {
            let names = |hashes: Vec<Hash>| {
                Vec::from_iter(hashes.into_iter().map(|it| Mechanism::Scram(it).name()))
            };
            let users = cluster
                .users()
                .list()?
                .into_iter()
                .map(|(name, hashes)| (name.to_string(), names(hashes)));
            match json {
                true => output.json(&Vec::from_iter(
                    users.map(|(name, kinds)| json!({ "user": name, "mechanisms": kinds })),
                )),
                false => output.table(
                    ["USER", "MECHANISMS"],
                    users.map(|(name, kinds)| [name, joined(kinds)]),
                ),
            }
        }
        Action::Delete { name } => {
            let found = cluster.users().list()?.into_iter().find(|(known, _)| **known == *name);
            // The broker is asked even so, because only it knows the users of its file.
            let hashes = found.map_or(vec![Hash::Sha256], |(_, hashes)| hashes);
            match cluster.users().delete_passwords(&name, &hashes) {
                Err(error) if error.code() == Some(ErrorCode::RESOURCE_NOT_FOUND) => {
                    bail!("there is no user {name:?}; see `corelog user list`")
                }
                outcome => outcome?,
            }
            output.report(json, &json!({ "user": name }), &format!("Deleted user {name}."))
        }
    })
}

fn ask_for_password() -> Result<String> {
    if !std::io::stdin().is_terminal() {
        return read_password(std::io::stdin())
            .context("cannot read a password from standard input");
    }
    let typed = rpassword::prompt_password("New password: ")?;
    ensure!(
        typed == rpassword::prompt_password("Again: ")?,
        "the two passwords differ; nothing has changed"
    );
    read_password(typed.as_bytes())
}
