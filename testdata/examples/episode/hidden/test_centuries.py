import calendar

from dates import is_leap

for year in range(1, 2401):
    assert is_leap(year) == calendar.isleap(year), year
