import type { Metric, OnDeviceSettings } from '../../../contracts/semantic/definitions.ts'
import { isCurrent, reportedMetrics } from '../../../contracts/semantic/on-device.ts'
import { instant } from '../../../protocols/time.ts'

const MAX_DEVICES = 32

interface PeriodReports {
  purpose: string
  period_end: number
  by_device: Record<string, number>
}

/** A subject's reports, by the fingerprints of their metrics. */
export type StoredReports = Record<string, PeriodReports>

export interface NoisyFeature {
  /** The metric's key, or null if the bundle in force no longer has the metric. */
  metric: string | null
  purpose: string
  period_end: string
  by_device: Record<string, number>
}

/** What one person's devices have reported for the latest period of each on-device metric. */
export class DeviceReports {
  constructor(readonly stored: StoredReports = {}) {}

  /**
   * Stores a report, and returns whether it was new. A device's first report for a period is final, so a
   * repeat changes nothing.
   */
  take(
    { fingerprint, purpose }: Pick<OnDeviceSettings, 'fingerprint' | 'purpose'>,
    device: string,
    period_end: number,
    value: number,
  ): boolean {
    const before = this.stored[fingerprint]
    if (before && before.period_end > period_end) return false
    const others = before?.period_end === period_end ? before.by_device : {}
    if (device in others || Object.keys(others).length >= MAX_DEVICES) return false
    this.stored[fingerprint] = { purpose, period_end, by_device: { ...others, [device]: value } }
    return true
  }

  /** Returns the sum over the person's devices, since each of them saw different events. */
  read(onDevice: OnDeviceSettings, now: number): number | null {
    const stored = this.stored[onDevice.fingerprint]
    if (!stored || !isCurrent(onDevice, stored.period_end, now)) return null
    return Object.values(stored.by_device).reduce((sum, value) => sum + value, 0)
  }

  /** Takes over the reports of another subject's devices. */
  absorb(other: DeviceReports): void {
    for (const [fingerprint, { purpose, period_end, by_device }] of Object.entries(other.stored))
      for (const [device, value] of Object.entries(by_device))
        this.take({ fingerprint, purpose }, device, period_end, value)
  }

  forget(purpose: string): void {
    for (const [key, stored] of Object.entries(this.stored))
      if (stored.purpose === purpose) delete this.stored[key]
  }

  describe(metrics: ReadonlyMap<string, Metric>): NoisyFeature[] {
    return Object.entries(this.stored).map(([fingerprint, stored]) => ({
      metric:
        reportedMetrics(metrics).find(({ onDevice }) => onDevice.fingerprint === fingerprint)?.key ?? null,
      ...stored,
      period_end: instant(stored.period_end),
    }))
  }
}
