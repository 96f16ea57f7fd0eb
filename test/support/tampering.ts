/** Copies of a JSON value, each with one leaf changed as little as possible, and the path to that leaf. */
export function* withEachValueChanged(value, path = '') {
  if (typeof value === 'object' && value !== null) {
    for (const [name, item] of Object.entries(value)) {
      for (const [copy, at] of withEachValueChanged(item, `${path}/${name}`)) {
        yield [Array.isArray(value) ? value.with(Number(name), copy) : { ...value, [name]: copy }, at]
      }
    }
  } else if (typeof value === 'string') {
    const at = value.endsWith('Z') ? value.length - 2 : value.length - 1
    yield [value.slice(0, at) + (value[at] === '0' ? '1' : '0') + value.slice(at + 1), path]
  } else {
    yield [typeof value === 'number' ? value + 1 : !value, path]
  }
}
