//! SASL DIGEST-MD5 (RFC 2831), which Hadoop uses to authenticate delegation tokens.

mod directives;
mod layer;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use strum::IntoEnumIterator;
use subtle::ConstantTimeEq;
use zeroize::Zeroizing;

use self::directives::Directives;
use self::layer::{DigestLayer, compute_md5};
use super::frames::{DEFAULT_BUFFER_SIZE, Frames, SecurityLayer};
use super::negotiation::{self, DIGEST_MD5, Status};
use super::{Protection, Protections, Result, SecurityError, Token, TokenIdentifier};
use crate::thrift::Transport;

/// Hive passes no protocol name to its SASL server, which Java formats as `null`.
const DIGEST_URI: &str = "null/default";
const NONCE_COUNT: &str = "00000001";
/// The mechanism's strongest cipher, which Java's client also selects.
const CIPHER: &str = "3des";

fn get_qop_name(protection: Protection) -> &'static str {
    match protection {
        Protection::Authentication => "auth",
        Protection::Integrity => "auth-int",
        Protection::Privacy => "auth-conf",
    }
}

pub async fn fetch_challenge(transport: &mut impl Transport) -> Result<Vec<u8>> {
    negotiation::send_start(transport, DIGEST_MD5, Status::Ok, b"").await?;
    match negotiation::receive_message(transport).await? {
        (Status::Ok, challenge) => Ok(challenge),
        _ => Err(SecurityError::from_handshake("DIGEST-MD5: the server sent no challenge")),
    }
}

/// Returns the token and protection level that a client claims. Neither is authenticated yet.
pub fn parse_response(response: &[u8]) -> Result<(TokenIdentifier, Protection)> {
    let build_error = |reason| SecurityError::from_handshake(format!("DIGEST-MD5: {reason}"));
    let response = Directives::parse(response)?;
    let user_name = response.get_required("username")?;
    if response.get("authzid").is_some_and(|other| other != user_name) {
        return Err(build_error("authzid must equal the token's username"));
    }
    let token = TokenIdentifier::from_user_name(user_name)
        .ok_or_else(|| build_error("the user name is not a delegation token's identifier"))?;
    let requested_qop = response.get("qop").unwrap_or("auth");
    let protection = Protection::iter().find(|&level| get_qop_name(level) == requested_qop);
    Ok((token, protection.ok_or_else(|| build_error("unknown qop"))?))
}

pub async fn log_in(
    transport: &mut impl Transport,
    token: &Token,
    allowed_levels: &Protections,
) -> Result<SecurityLayer> {
    let challenge = fetch_challenge(transport).await?;
    let challenge = Directives::parse(&challenge)?;
    let is_offered = |key, default, expected| {
        challenge.get(key).unwrap_or(default).split(',').any(|item| item.trim() == expected)
    };
    let protection =
        allowed_levels.select_level(|level| is_offered("qop", "auth", get_qop_name(level)))?;
    if protection == Protection::Privacy && !is_offered("cipher", "", CIPHER) {
        return Err(SecurityError::from_handshake("DIGEST-MD5: the server does not offer 3des"));
    }

    let mut random = [0; 24];
    getrandom::fill(&mut random).map_err(|error| std::io::Error::other(error.to_string()))?;
    let cnonce = STANDARD.encode(random);
    let (user, qop) = (&token.user_name, get_qop_name(protection));
    let (realm, nonce) = (challenge.get_required("realm")?, challenge.get_required("nonce")?);
    let secret =
        Zeroizing::new(compute_md5(&[&user, &":", &realm, &":", &token.password.expose()]));
    let session_key = Zeroizing::new(compute_md5(&[&*secret, &":", &nonce, &":", &cnonce]));
    let compute_digest = |method: &str| {
        let has_security_layer = protection != Protection::Authentication;
        let suffix = if has_security_layer { ":00000000000000000000000000000000" } else { "" };
        let request = format_hex(compute_md5(&[&method, &":", &DIGEST_URI, &suffix]));
        let exchange = format!(":{nonce}:{NONCE_COUNT}:{cnonce}:{qop}:{request}");
        format_hex(compute_md5(&[&format_hex(*session_key), &exchange]))
    };

    let mut response = format!(
        "charset=utf-8,username=\"{user}\",realm=\"{realm}\",nonce=\"{nonce}\",nc={NONCE_COUNT},\
         cnonce=\"{cnonce}\",digest-uri=\"{DIGEST_URI}\",response={},qop={qop}",
        compute_digest("AUTHENTICATE")
    );
    if protection == Protection::Privacy {
        response += &format!(",cipher=\"{CIPHER}\"");
    }
    negotiation::send_message(transport, Status::Ok, response.as_bytes()).await?;
    let final_message = negotiation::receive_final_status(transport).await?;
    let server_digest = Directives::parse(&final_message)?.get_required("rspauth")?;
    if !bool::from(server_digest.as_bytes().ct_eq(compute_digest("").as_bytes())) {
        return Err(SecurityError::from_handshake(
            "DIGEST-MD5: the server's rspauth does not match the token",
        ));
    }

    if protection == Protection::Authentication {
        return Ok((protection, Frames::new_unwrapped()));
    }
    let peer_buffer_size = challenge.get("maxbuf").and_then(|size| size.parse().ok());
    let layer =
        DigestLayer::new(&session_key, protection, peer_buffer_size.unwrap_or(DEFAULT_BUFFER_SIZE));
    Ok((protection, Frames::new_wrapped(layer)))
}

fn format_hex(hash: [u8; 16]) -> String {
    format!("{:032x}", u128::from_be_bytes(hash))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_user_name(owner: &str) -> String {
        STANDARD.encode([&[0, owner.len() as u8], owner.as_bytes(), &[0, 0, 1, 2, 3, 4]].concat())
    }

    #[test]
    fn response_yields_token_owner_and_protection_level() {
        let bob = build_user_name("bob");
        let response =
            format!(r#"realm="a,qop=auth", UserName="{bob}",qop=auth-int,authzid="{bob}""#);
        let (token, protection) = parse_response(response.as_bytes()).unwrap();
        assert_eq!((&*token.owner, protection), ("bob", Protection::Integrity));
    }

    #[test]
    fn ambiguous_response_fails_to_parse() {
        let (alice, bob) = (build_user_name("alice"), build_user_name("bob"));
        for response in [
            format!(r#"username="{alice}",USERNAME="{bob}""#),
            format!(r#"username="{alice}",authzid="{bob}""#),
            format!(r#"x="\",username="{alice}",y="",username="{bob}""#),
            format!(r#"x=1 qop=auth-conf,username="{bob}""#),
            format!("x=1\tqop=auth-conf,username=\"{bob}\""),
            format!(r#"x="1" qop=auth-conf,username="{bob}""#),
            format!(r#"qop =auth-conf,username="{bob}""#),
            format!(r#"x= ",username="{alice}",y=""#),
            format!(r#"username="{bob}",qop=auth,qop=auth-conf"#),
            format!(r#"username=" {bob}""#),
            format!(r#"username="{}""#, build_user_name("")),
            format!(r#"u{}ername="{alice}",username="{bob}""#, '\u{17f}'),
        ] {
            assert!(parse_response(response.as_bytes()).is_err(), "{response}");
        }
    }
}
