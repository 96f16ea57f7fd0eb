/**
 * The same text, as the one copy that the engine keeps of every property name. Such copies are compared
 * by address, where one cut out of an expression is looked up or compared again at every use.
 */
export function intern(text: string): string {
  return Object.keys({ [text]: true })[0] as string
}
