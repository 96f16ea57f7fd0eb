// What Node 20 needs before anything else loads. libp2p calls Promise.withResolvers.
import '@ungap/with-resolvers'

// Node 20 calls Web Crypto's X25519 experimental, which is nothing that a user could act on.
const [printWarning] = process.listeners('warning')
process.removeAllListeners('warning')
process.on('warning', (warning) => {
  if (warning.name !== 'ExperimentalWarning' || !warning.message.includes('X25519')) printWarning?.(warning)
})
