//! The options that perch knows how to copy from tags into the file.
//!
//! Traefik rejects the whole file for one unknown field or ill-typed value. So nothing is copied
//! that is not listed here, of the right type, and old enough for the Traefik that reads it.
//!
//! Each paragraph starts with the sections that it is about, `.` being the top. Its options are
//! written `name[:type][@first version]`, and are text unless they say otherwise.

use std::sync::LazyLock;

use super::Version;

pub(super) static HTTP_ROUTER: Schema = Schema::new(|| parse(&[ROUTER, OBSERVABILITY]));
pub(super) static TCP_ROUTER: Schema = Schema::new(|| parse(&[ROUTER, "tls passthrough:bool"]));
pub(super) static HTTP_SERVICE: Schema = Schema::new(|| parse(&[HTTP_BALANCER]));
pub(super) static TCP_SERVICE: Schema = Schema::new(|| parse(&[TCP_BALANCER]));
pub(super) static HTTP_MIDDLEWARE: Schema = Schema::new(|| parse(&[MIDDLEWARES]));
pub(super) static TCP_MIDDLEWARE: Schema = Schema::new(|| parse(&[TCP_MIDDLEWARES]));

const ROUTER: &str = "
. entryPoints:list middlewares:names ruleSyntax@3.0 tls:section

tls options:name certResolver";

const OBSERVABILITY: &str =
    "observability accessLogs:bool@3.3 metrics:bool@3.3 tracing:bool@3.3 traceVerbosity@3.5";

const HTTP_BALANCER: &str = "
. middlewares:names@3.7

loadBalancer passHostHeader:bool serversTransport:name responseForwarding.flushInterval:duration
  strategy@3.4 server.preservePath:bool@3.2 sticky:section sticky.cookie:section

loadBalancer.sticky.cookie name secure:bool httpOnly:bool sameSite maxAge:int@3.0 path@3.3
  domain@3.4

loadBalancer.healthCheck scheme path method port:int interval:duration timeout:duration hostname
  followRedirects:bool headers:map mode@3.0 status:int@3.0 unhealthyInterval:duration@3.5

loadBalancer.passiveHealthCheck failureWindow:duration@3.6 maxFailedAttempts:int@3.6";

const TCP_BALANCER: &str = "
loadBalancer terminationDelay:int proxyProtocol:section proxyProtocol.version:int
  serversTransport:name@3.0 server.tls:bool@3.0 healthCheck:section@3.6

loadBalancer.healthCheck port:int@3.6 send@3.6 expect@3.6 interval:duration@3.6
  unhealthyInterval:duration@3.6 timeout:duration@3.6";

const TCP_MIDDLEWARES: &str = "
inFlightConn amount:long

ipAllowList,ipWhiteList sourceRange:list";

const MIDDLEWARES: &str = "
. compress:section contentType:section@3.0 addPrefix.prefix chain.middlewares:names
  contentType.autoDetect:bool grpcWeb.allowOrigins:list@3.0 inFlightReq.amount:long
  ipAllowList.rejectStatusCode:int@3.0 replacePath.path stripPrefixRegex.regex:list

basicAuth,digestAuth users:list usersFile realm removeHeader:bool headerField

buffering maxRequestBodyBytes:long memRequestBodyBytes:long maxResponseBodyBytes:long
  memResponseBodyBytes:long retryExpression

circuitBreaker expression checkPeriod:duration fallbackDuration:duration recoveryDuration:duration
  responseCode:int@3.0

compress excludedContentTypes:list minResponseBodyBytes:int includedContentTypes:list@3.0
  defaultEncoding@3.1 encodings:list@3.2

encodedCharacters allowEncodedSlash:bool@3.7 allowEncodedBackSlash:bool@3.7
  allowEncodedNullCharacter:bool@3.7 allowEncodedSemicolon:bool@3.7 allowEncodedPercent:bool@3.7
  allowEncodedQuestionMark:bool@3.7 allowEncodedHash:bool@3.7

errors status:list service:name query statusRewrites:ints@3.4 errorRequestHeaders:list@3.7

forwardAuth address tls.ca tls.caOptional:bool tls.cert tls.key tls.insecureSkipVerify:bool
  trustForwardHeader:bool authResponseHeaders:list authResponseHeadersRegex authRequestHeaders:list
  addAuthCookiesToResponse:list@3.0 headerField@3.2 forwardBody:bool@3.3 maxBodySize:long@3.3
  preserveLocationHeader:bool@3.3 preserveRequestMethod:bool@3.4 maxResponseBodySize:long@3.7
  authSigninURL@3.7

headers customRequestHeaders:map customResponseHeaders:map accessControlAllowCredentials:bool
  accessControlAllowHeaders:list accessControlAllowMethods:list accessControlAllowOriginList:list
  accessControlAllowOriginListRegex:list accessControlExposeHeaders:list accessControlMaxAge:long
  addVaryHeader:bool allowedHosts:list hostsProxyHeaders:list sslRedirect:bool
  sslTemporaryRedirect:bool sslHost sslProxyHeaders:map sslForceHost:bool stsSeconds:long
  stsIncludeSubdomains:bool stsPreload:bool forceSTSHeader:bool frameDeny:bool
  customFrameOptionsValue contentTypeNosniff:bool browserXssFilter:bool customBrowserXSSValue
  contentSecurityPolicy contentSecurityPolicyReportOnly@3.1 publicKey referrerPolicy featurePolicy
  permissionsPolicy isDevelopment:bool

inFlightReq.sourceCriterion,rateLimit.sourceCriterion requestHeaderName requestHost:bool
  ipStrategy.depth:int ipStrategy.excludedIPs:list ipStrategy.ipv6Subnet:int@3.2

ipAllowList,ipWhiteList sourceRange:list ipStrategy:section ipStrategy.depth:int
  ipStrategy.excludedIPs:list ipStrategy.ipv6Subnet:int@3.2

passTLSClientCert pem:bool info.notAfter:bool info.notBefore:bool info.sans:bool
  info.serialNumber:bool info.subject.organizationalUnit:bool

passTLSClientCert.info.subject,passTLSClientCert.info.issuer country:bool province:bool
  locality:bool organization:bool commonName:bool serialNumber:bool domainComponent:bool

rateLimit average:long period:duration burst:long

rateLimit.redis endpoints:list@3.4 username@3.4 password@3.4 db:int@3.4 poolSize:int@3.4
  minIdleConns:int@3.4 maxActiveConns:int@3.4 readTimeout:duration@3.4 writeTimeout:duration@3.4
  dialTimeout:duration@3.4 tls.ca@3.4 tls.cert@3.4 tls.key@3.4 tls.insecureSkipVerify:bool@3.4

redirectRegex regex replacement permanent:bool

redirectScheme scheme port permanent:bool

replacePathRegex regex replacement

retry attempts:int initialInterval:duration timeout:duration@3.7 maxRequestBodyBytes:long@3.7
  status:list@3.7 disableRetryOnNetworkError:bool@3.7 retryNonIdempotentMethod:bool@3.7

stripPrefix prefixes:list forceSlash:bool";

pub(super) type Schema = LazyLock<Vec<Field>>;

pub(super) struct Field {
    /// As the file spells it.
    pub(super) path: String,
    pub(super) kind: Type,
    pub(super) since: Version,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Type {
    Text,
    Bool,
    Int,
    Long,
    Duration,
    List,
    /// `true` turns on a section with its defaults.
    Section,
    /// Of something that the tags' provider resolves.
    Name,
    Names,
    /// Text, under keys of the user's choice.
    Map,
    Ints,
}

fn parse(texts: &[&str]) -> Vec<Field> {
    let mut fields = Vec::new();
    for paragraph in texts.iter().flat_map(|text| text.split("\n\n")) {
        let mut words = paragraph.split_whitespace();
        let sections = words.next().unwrap_or_default().split(',');
        fields.extend(sections.flat_map(|section| words.clone().map(|word| field(section, word))));
    }
    fields
}

fn field(section: &str, word: &str) -> Field {
    let (word, since) = word.split_once('@').unwrap_or((word, "2.11"));
    let (name, kind) = word.split_once(':').unwrap_or((word, "text"));
    Field {
        path: format!("{section}.{name}").trim_start_matches('.').into(),
        kind: match kind {
            "text" => Type::Text,
            "bool" => Type::Bool,
            "int" => Type::Int,
            "long" => Type::Long,
            "duration" => Type::Duration,
            "list" => Type::List,
            "section" => Type::Section,
            "name" => Type::Name,
            "names" => Type::Names,
            "map" => Type::Map,
            "ints" => Type::Ints,
            _ => unreachable!("the schema has the type {kind}"),
        },
        since: since.parse().expect("the schema has valid versions"),
    }
}
