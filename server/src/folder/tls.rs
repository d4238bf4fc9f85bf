//! Certificates: making them from a generated authority, and loading a node's own.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

const CA: &str = "ca.pem";
const CA_KEY: &str = "ca-key.pem";
const CERTIFICATE: &str = "cert.pem";
const KEY: &str = "key.pem";

/// What nodes' certificates are signed by, as PEM text.
#[derive(Clone)]
pub struct Authority {
    pub certificate: String,
    /// Absent for the user's own authority, whose certificates the user supplies.
    key: Option<String>,
}

impl Authority {
    pub fn generate() -> Result<Authority> {
        let key = KeyPair::generate()?;
        Ok(Authority {
            certificate: authority_params().self_signed(&key)?.pem(),
            key: Some(key.serialize_pem()),
        })
    }

    pub fn of_user(path: &Path) -> Result<Authority> {
        let certificate = read(path)?;
        roots(&certificate).with_context(|| format!("{} is not a PEM certificate", path.display()))?;
        Ok(Authority { certificate, key: None })
    }

    pub fn of_node(folder: &Path) -> Result<Authority> {
        let key = folder.join(CA_KEY);
        Ok(Authority {
            key: key.exists().then(|| read(&key)).transpose()?,
            ..Authority::of_user(&folder.join(CA))?
        })
    }

    /// The files that a node at this host needs, as far as they can be made.
    pub fn files_for(&self, host: &str) -> Result<Vec<(String, String)>> {
        let mut files = vec![(CA.to_owned(), self.certificate.clone())];
        let Some(authority_key) = &self.key else { return Ok(files) };
        let mut params = CertificateParams::new([host, "localhost", "127.0.0.1"].map(String::from))?;
        params.distinguished_name.push(DnType::CommonName, host);
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let (key, issuer) =
            (KeyPair::generate()?, Issuer::new(authority_params(), KeyPair::from_pem(authority_key)?));
        files.push((CERTIFICATE.into(), params.signed_by(&key, &issuer)?.pem()));
        files.push((KEY.into(), key.serialize_pem()));
        files.push((CA_KEY.into(), authority_key.clone()));
        Ok(files)
    }
}

/// rcgen's default validity spans centuries, so neither age nor a wrong clock can split a cluster.
fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "schedd cluster authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

/// Both ends of a node's connections.
pub struct Tls {
    pub authority: Authority,
    pub acceptor: TlsAcceptor,
    pub connector: TlsConnector,
}

impl Tls {
    pub fn load(folder: &Path) -> Result<Tls> {
        let authority = Authority::of_node(folder)?;
        let unusable = || {
            format!("{CERTIFICATE} and {KEY} in {} must be this node's certificate and key", folder.display())
        };
        let mut server = server_config(folder).with_context(unusable)?;
        server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let client = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut client = client.with_root_certificates(roots(&authority.certificate)?).with_no_client_auth();
        client.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Tls { authority, acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}

fn server_config(folder: &Path) -> Result<ServerConfig> {
    let chain = read(&folder.join(CERTIFICATE))?;
    let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(read(&folder.join(KEY))?.as_bytes())?;
    let server = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(server.with_no_client_auth().with_single_cert(chain, key)?)
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum exchange, but is the provider that tonic is built with"
)]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn roots(pem: &str) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        roots.add(certificate?)?;
    }
    anyhow::ensure!(!roots.is_empty(), "it holds none");
    Ok(roots)
}

fn read(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
