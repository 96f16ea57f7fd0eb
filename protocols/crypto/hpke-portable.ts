// `#hpke` in a browser. WebCrypto lacks X25519 in many browsers, and it resolves in a later task, which a
// closing page does not get. These implementations need only microtasks.

export { gcm } from '@noble/ciphers/aes.js'
export { AEAD_AES_128_GCM, KDF_HKDF_SHA256, KEM_DHKEM_X25519_HKDF_SHA256 } from '@panva/hpke-noble'
